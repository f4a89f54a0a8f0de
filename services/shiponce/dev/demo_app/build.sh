set -eu

# The pauses stand in for a compiler, so that the other presses arrive while this build runs.
echo "Reading page.html"
page=$(cat page.html)
sleep 1
echo "Stamping the page with the time of this build"
built=$(date -u '+%Y-%m-%d %H:%M:%S UTC')
sleep 1
echo "Writing public/index.html"
mkdir -p public
printf '%s\n' "${page%%@BUILT@*}$built${page#*@BUILT@}" > public/index.html
sleep 1
