from shiponce.orchestrator.app_admin import AppAdminService
from shiponce.v1 import orchestrator_pb2 as pb


class ListingBackend:
    def __init__(self, apps):
        self._apps = apps

    def capabilities(self):
        return pb.GetCapabilitiesResponse(can_list_served_apps=True)

    async def list_served_apps(self, after_project_id):
        return self._apps


async def first_page(apps):
    return await AppAdminService(ListingBackend(apps)).ListServedApps(pb.ListServedAppsRequest(), None)


async def test_a_page_is_cut_by_count_and_by_size():
    small = [pb.ServedApp(project_id=f"{number:04}") for number in range(1001)]
    assert list((await first_page(small)).apps) == small[:1000]

    large = [pb.ServedApp(project_id=app.project_id, labels={"note": "x" * 10_000}) for app in small]
    page = await first_page(large)
    assert list(page.apps) == large[: len(page.apps)]
    assert (3 << 20) - 11_000 < page.ByteSize() <= 3 << 20
