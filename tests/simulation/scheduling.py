"""Virtual time, and threads that take turns, so that a run depends on nothing but its steps."""

import asyncio
import math
import selectors
import threading
from contextlib import ExitStack

from lastword.runtime.store.writer import Writer

MOST_ITERATIONS = 20_000  # at one virtual instant


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop whose time passes only while it has nothing to do. It never blocks."""

    def __init__(self):
        self._now = self._deadline = self._stride = 0.0
        self._countdown = math.inf
        self._interrupt = None
        self._iterations = 0
        super().__init__(_IdleSelector(self._between_iterations))

    def time(self):
        return self._now

    def run_until(self, deadline, stride=0.0):
        """Run until the loop is idle at `deadline`, or until something calls `stop`.

        Time passes in jumps of at least `stride`, so that an hour costs few once-a-second timers.
        """
        self._deadline, self._stride, self._iterations = deadline, stride, 0
        self.run_forever()

    def interrupt_after(self, iterations, interrupt):
        """Call `interrupt` once, between two iterations of the loop."""
        self._countdown, self._interrupt = iterations, interrupt

    def cancel_interrupt(self):
        self._countdown = math.inf

    def run_in_executor(self, executor, function, *arguments):
        """Run the function in the next iteration, instead of in a thread."""
        future = self.create_future()

        def run():
            if not future.cancelled():
                try:
                    future.set_result(function(*arguments))
                except Exception as error:
                    future.set_exception(error)

        self.call_soon(run)
        return future

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        """No other thread runs at the same time as the loop, so there is nothing to wake."""
        return self.call_soon(callback, *arguments, context=context)

    def _between_iterations(self, until_next_timer):
        self._countdown -= 1
        if self._countdown < 0:
            self._countdown = math.inf
            self._interrupt()
        elif until_next_timer == 0:
            self._iterations += 1
            if self._iterations == MOST_ITERATIONS // 2:
                self._now += 1e-6  # real time would pass a deadline that rounding left just ahead
            if self._iterations > MOST_ITERATIONS:
                raise AssertionError("The bot is in a loop that never waits for anything.")
        elif self._now >= self._deadline:
            self.stop()
        else:
            jump = max(math.inf if until_next_timer is None else until_next_timer, self._stride)
            self._now, self._iterations = min(self._deadline, self._now + jump), 0


class _IdleSelector(selectors.SelectSelector):
    """Reports how long the loop would wait, instead of waiting."""

    def __init__(self, on_select):
        super().__init__()
        self._on_select = on_select

    def select(self, timeout=None):
        self._on_select(timeout)
        return []


class LockstepThread(threading.Thread):
    """A real thread that runs only while the event loop waits for it."""

    def __init__(self, **options):
        super().__init__(**options)
        self.loop = asyncio.get_running_loop()
        self._may_run, self._has_paused = threading.Semaphore(0), threading.Semaphore(0)

    def start(self):
        super().start()
        self._has_paused.acquire()

    def run(self):
        try:
            super().run()
        finally:
            self._has_paused.release()

    def pause(self):
        """In the thread: let the loop go on, until it calls `resume`."""
        self._has_paused.release()
        self._may_run.acquire()

    def resume(self):
        """In the loop: return once the thread has ended, or has paused again."""
        self._may_run.release()
        self._has_paused.acquire()


class InlineWriter(Writer):
    """The real writer, which commits in the next iteration of the loop instead of in a thread."""

    def __init__(self, path):
        self._cleanup = ExitStack()
        super().__init__(path)

    def cut_off(self):
        """Drop whatever is not committed yet, as a SIGKILL does."""
        self._closed.set()
        self._cleanup.close()

    async def close(self):
        self.cut_off()

    def _run(self):
        """The thread has nothing to do."""

    def _submit_batch(self):
        super()._submit_batch()
        self._loop.call_soon(self._commit, self._batches.get())
