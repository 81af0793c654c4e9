import asyncio

from reconciler.kube.objects import Key, Meta
from reconciler.kube.views import ConfigMap
from reconciler.loop.store import Store


async def test_an_unhurried_pass_lets_other_tasks_run_and_shows_what_they_did():
    store = Store(ConfigMap)
    for number in range(1000):
        store.put(Key("", str(number)), ConfigMap(Meta(str(number))))

    def meanwhile():
        store.put(Key("", "998"), None)
        store.put(Key("", "999"), ConfigMap(Meta("999"), {"edited": "yes"}))

    asyncio.get_running_loop().call_soon(meanwhile)
    seen = [each async for each in store.unhurried()]
    assert (len(seen), seen[-1].data) == (999, {"edited": "yes"})
