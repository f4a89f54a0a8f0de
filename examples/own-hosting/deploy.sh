#!/bin/sh
# Stands for a platform's own deploy script. Its hosting is a folder: $HOSTING/sites/<slug> links to an app's files,
# and $HOSTING/domains/<host> to one of those links.
set -eu
mkdir -p "$HOSTING/sites" "$HOSTING/domains" "$HOSTING/locks" "$HOSTING/releases/$SHIPONCE_PROJECT_ID"
releases=$(cd "$HOSTING/releases/$SHIPONCE_PROJECT_ID" && pwd)
cd "$HOSTING"

note() { echo "$1 $SHIPONCE_STEP $SHIPONCE_DEPLOYMENT_ID" >> journal; }

set_domains() {
  for host in $SHIPONCE_DOMAINS; do
    if [ -n "$SHIPONCE_SLUG" ]; then  # An app that is not live has no slug yet. Its release links the domains.
      ln -sfn "../sites/$SHIPONCE_SLUG" "$releases/.link"
      mv -T "$releases/.link" "domains/$host"
    fi
  done
  for host in $SHIPONCE_OLD_DOMAINS; do rm -f "domains/$host"; done
}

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
release | preview)  # A preview's slug is its name, and it has no domains. Have your server mark preview--* as noindex.
  echo "Switching $SHIPONCE_SLUG"
  while [ -e pause ]; do sleep 0.1; done  # To catch a release halfway, create this file.
  # Repeatable: wherever an earlier run stopped, this one ends the same.
  ln -sfn "$releases/$SHIPONCE_ARTIFACT" "$releases/.link"
  mv -T "$releases/.link" "sites/$SHIPONCE_SLUG"
  # Traffic has moved, so nothing from here on may fail the release.
  set +e
  set_domains
  for slug in $SHIPONCE_OLD_SLUGS; do rm -f "sites/$slug"; done
  for old in "$releases"/*; do
    case " $SHIPONCE_RETAINED_ARTIFACTS " in *" ${old##*/} "*) ;; *) rm -rf "$old" ;; esac
  done
  ;;
remove)
  echo "Removing $SHIPONCE_SLUG"
  for slug in $SHIPONCE_SLUG $SHIPONCE_OLD_SLUGS; do rm -f "sites/$slug"; done
  set_domains
  rm -rf "$releases"
  ;;
remove_preview)
  rm -f "sites/$SHIPONCE_SLUG"
  ;;
domains)
  set_domains
  ;;
*)
  echo "This script does not know the step $SHIPONCE_STEP"
  exit 75
  ;;
esac
note end
exit 0
