#!/bin/sh
# Stands for a platform's own deploy script. Its hosting is a folder: $HOSTING/sites/<slug> links to an app's files.
set -eu
mkdir -p "$HOSTING/sites" "$HOSTING/locks" "$HOSTING/releases/$SHIPONCE_PROJECT_ID"
releases=$(cd "$HOSTING/releases/$SHIPONCE_PROJECT_ID" && pwd)
cd "$HOSTING"

note() { echo "$1 $SHIPONCE_STEP $SHIPONCE_DEPLOYMENT_ID" >> journal; }

# Like most deploy scripts, it cannot run twice at once. Unlike most, it notices.
exec 9> "locks/$SHIPONCE_PROJECT_ID"
flock -n 9 || { note OVERLAP; echo "Another copy is running"; exit 75; }
note start

case $SHIPONCE_STEP in
build)
  [ -n "$SHIPONCE_SOURCE_DIR" ] || { echo "Publish a folder: this hosting takes no references"; exit 65; }
  [ -f "$SHIPONCE_SOURCE_DIR/index.html" ] || { echo "The app has no index.html"; exit 65; }
  echo "Copying the files"
  cp -R "$SHIPONCE_SOURCE_DIR" "$releases/$SHIPONCE_ARTIFACT"
  ;;
release)
  echo "Switching $SHIPONCE_SLUG"
  while [ -e pause ]; do sleep 0.1; done  # To catch a release halfway, create this file.
  # Repeatable: wherever an earlier run stopped, this one ends the same.
  ln -sfn "$releases/$SHIPONCE_ARTIFACT" "$releases/.link"
  mv -T "$releases/.link" "sites/$SHIPONCE_SLUG"
  # Traffic has moved, so nothing from here on may fail the release.
  set +e
  for slug in $SHIPONCE_OLD_SLUGS; do rm -f "sites/$slug"; done
  for old in "$releases"/*; do
    case " $SHIPONCE_RETAINED_ARTIFACTS " in *" ${old##*/} "*) ;; *) rm -rf "$old" ;; esac
  done
  ;;
remove)
  echo "Removing $SHIPONCE_SLUG"
  for slug in $SHIPONCE_SLUG $SHIPONCE_OLD_SLUGS; do rm -f "sites/$slug"; done
  rm -rf "$releases"
  ;;
esac
note end
exit 0
