"""A pytest plugin for Wine, which now and then loses the wake-up that a thread sends to an event loop.

Zarr would then wait for ever, so the loop looks for work ten times a second.
"""

from asyncio.windows_events import IocpProactor

select = IocpProactor.select


def select_briefly(self, timeout=None):
    return select(self, 0.1 if timeout is None else min(timeout, 0.1))


IocpProactor.select = select_briefly
