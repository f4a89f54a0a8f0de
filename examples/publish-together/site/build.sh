set -eu

echo "Building the shop"
# The pause stands in for a compiler, so that there is time for the other two to press.
sleep "${BUILD_SECONDS:-15}"
mkdir -p public
cp index.html public/
