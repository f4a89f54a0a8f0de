import random
import string

import pytest

from shiponce.orchestrator.sites.hashed import is_hashed, may_be_hashed

HASHED = """
assets/index-D4fj2Kq1.js assets/index-BxKqPzWm.css assets/About-C_9x-Qa3.js assets/react-CHdo91hT.svg
docs/assets/index-D4fj2Kq1.js assets/index.3f2a1b9c.js assets/javascripts/bundle.88dd0f4e.min.js
static/js/main.3f2a1b9c.js static/js/453.d855a71b.chunk.js static/media/logo.6ce24c58023cc2f8fd88fe9d219db6c6.svg
js/app.3f2a1b9c.js css/main.min.6ce24c58023cc2f8fd88fe9d219db6c66ce24c58023cc2f8fd88fe9d219db6c6.css
_astro/index.D4fj2Kq1.css _astro/hero.D4fj2Kq1_Z1x9Tb.webp _nuxt/D4fj2Kq1.js _app/immutable/nodes/0.D4fj2Kq1.js
_next/static/chunks/app/page-0a1b2c3d4e5f6789.js _next/static/css/0a1b2c3d4e5f6789.css
main-5XK7QZ2M.js chunk-HBOH3FQN.js styles.ef46db3751d8e999.css
"""
NOT_HASHED = """
index.html assets/index-D4fj2Kq1.html assets/index-D4fj2Kq1 assets/index-D4fj2Kq1.js.map assets/data-D4fj2Kq1.json
index-D4fj2Kq1.js uploads/photo-D4fj2Kq1.png my-assets/index-D4fj2Kq1.js assets/D4fj2Kq1.js assets/D4fj2Kq1/app.js
assets/app.js assets/app-settings.js assets/my-component.js assets/app-v2-final.js assets/jquery-3.7.1.min.js
assets/logo-original.png assets/photo-20240101.jpg assets/hero-1920x108.jpg assets/team-IMG_2041.jpg
assets/banner-summer24.png assets/Inter-SemiBold.woff2 assets/Frutiger-BlkCnObl.otf assets/case-iPhone15.png
assets/flag-en-US-v2.svg assets/icon-DarkMode.svg assets/scan-2024a001.png assets/wall-facade01.jpg
assets/550e8400-e29b-41d4-a716-446655440000.png _nuxt/builds/latest.json _next/static/media/background.png sw.js
"""


@pytest.mark.parametrize("path", HASHED.split())
def test_what_bundlers_write_is_hashed(path):
    assert is_hashed(path) and may_be_hashed(path)


@pytest.mark.parametrize("path", NOT_HASHED.split())
def test_what_people_name_is_not(path):
    assert not is_hashed(path) and not may_be_hashed(path)


@pytest.mark.parametrize(
    "path",
    ["assets/app-Settings.js", "assets/x-MyNavBar.js", "assets/app-20240101.js", "main-ORIGINAL.js", "_nuxt/app.js"],
)
def test_a_doubtful_script_is_kept_but_not_immutable(path):
    assert may_be_hashed(path) and not is_hashed(path)


@pytest.mark.parametrize("folder", ["assets", "assets/js", "static"])
@pytest.mark.parametrize(
    "name",
    [
        *("app.mainCtrl.js", "app.userCtrl.js", "app.httpUtil.js", "app-httpUtil.js", "app-userMgmt.js"),
        *("messages-zh_CN_v2.js", "theme-MacOSX11.css", "team-JohnDoe1.jpg", "icon-iPadPro2.png"),
        "styles-PRINTCSS.css",
    ],
)
def test_words_with_abbreviations_are_not_immutable(folder, name):
    assert not is_hashed(f"{folder}/{name}")


@pytest.mark.parametrize(
    ("name", "alphabet"),
    [
        ("assets/index-{}.js", string.ascii_letters + string.digits + "-_"),
        ("static/js/main.{}.js", "0123456789abcdef"),
        ("chunk-{}.js", string.ascii_uppercase + "234567"),
    ],
)
def test_nearly_every_real_hash_is_recognised(name, alphabet):
    chance = random.Random(0)
    paths = [name.format("".join(chance.choices(alphabet, k=8))) for _ in range(2000)]
    assert sum(map(is_hashed, paths)) > 0.95 * len(paths)
    assert sum(map(may_be_hashed, paths)) > 0.99 * len(paths)
