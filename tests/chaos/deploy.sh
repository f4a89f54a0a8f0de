#!/bin/sh
# The operator's script for runs on the `command` back end. Its hosting is the folder $HOSTING, in which <slug> links to
# a copy of an app's front page, or to a folder with the file `suspended`, for which the web server answers 503.
# It writes to $SIGHTINGS as it starts, and as it moves traffic.
set -eu
note() {
  echo "[\"$1\", $(date +%s.%N), \"$SHIPONCE_STEP\", \"$SHIPONCE_PROJECT_ID\", \"$SHIPONCE_DEPLOYMENT_ID\"]" >> "$SIGHTINGS"
}
read_settings() {
  build='' start=''
  [ ! -f "$SHIPONCE_SOURCE_DIR/shiponce.toml" ] || eval "$(sed 's/ = /=/' "$SHIPONCE_SOURCE_DIR/shiponce.toml")"
}
take_offline() {
  for slug in "$@"; do
    case $(readlink "$HOSTING/$slug") in ".pages/$SHIPONCE_PROJECT_ID/"*) rm "$HOSTING/$slug" ;; esac
  done
}
serve() {
  note moved
  ln -sfn ".pages/$SHIPONCE_PROJECT_ID/$1" "$HOSTING/.link-$SHIPONCE_PROJECT_ID"
  mv -T "$HOSTING/.link-$SHIPONCE_PROJECT_ID" "$HOSTING/$SHIPONCE_SLUG"
  set_domains
  take_offline $SHIPONCE_OLD_SLUGS
}
# A domain is a link, under its first label, to the link of its app's slug.
set_domains() {
  for host in ${SHIPONCE_SLUG:+$SHIPONCE_DOMAINS}; do
    ln -sfn "$SHIPONCE_SLUG" "$HOSTING/.link-$SHIPONCE_PROJECT_ID"
    mv -T "$HOSTING/.link-$SHIPONCE_PROJECT_ID" "$HOSTING/${host%%.*}"
  done
  for host in $SHIPONCE_OLD_DOMAINS; do rm -f "$HOSTING/${host%%.*}"; done
}

[ "$SHIPONCE_STEP" = remove_preview ] || note ran  # That step runs once for each preview that goes.
case $SHIPONCE_STEP in
build)
  read_settings
  cd "$SHIPONCE_SOURCE_DIR"
  mkdir -p "$HOSTING/.pages/$SHIPONCE_PROJECT_ID/$SHIPONCE_ARTIFACT"
  cp index.html "$HOSTING/.pages/$SHIPONCE_PROJECT_ID/$SHIPONCE_ARTIFACT"
  eval "$build" ;;
release | preview)
  read_settings
  [ "$start" != "exit 1" ] || exit 65
  [ -z "$start" ] || sleep 0.5 # A server takes a while to start, so faults meet its release.
  serve "$SHIPONCE_ARTIFACT" ;;
suspend)
  mkdir -p "$HOSTING/.pages/$SHIPONCE_PROJECT_ID/suspension"
  touch "$HOSTING/.pages/$SHIPONCE_PROJECT_ID/suspension/suspended"
  serve suspension ;;
remove)
  note moved
  set_domains
  take_offline $SHIPONCE_SLUG $SHIPONCE_OLD_SLUGS ;;
remove_preview)
  take_offline $SHIPONCE_SLUG ;;
domains)
  set_domains ;;
esac
