import asyncio
import threading

from webhookd.worker.threads import ThreadPool


def test_a_policy_with_spinning_calls_gets_one_new_call_at_a_time_and_others_get_all_they_ask_for():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            pass

    def take_all(pool, user):
        return sum(pool.try_to_take(user) for _ in range(10))

    async def run():
        pool = ThreadPool()
        works = {"spins": spin, "waits": stop.wait}
        calls = [pool.start(user, work) for user, work in works.items() for _ in range(4) if pool.try_to_take(user)]
        while not pool._spinning or pool._has_call_on_trial("spins"):
            await asyncio.sleep(0.1)
            pool.look_for_spinning()
        assert (take_all(pool, "spins"), take_all(pool, "waits")) == (1, 10)
        queued = asyncio.create_task(pool.wait_to_take("spins", asyncio.get_running_loop().time() + 100))
        await pool.start("spins", lambda: None)
        assert await queued
        stop.set()
        await asyncio.gather(*calls)
        pool.look_for_spinning()
        assert take_all(pool, "spins") == 10
        pool.close()

    try:
        asyncio.run(run())
    finally:
        stop.set()
