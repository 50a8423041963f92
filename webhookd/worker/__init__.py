"""Running users' Python in a process of its own, so that no policy can stop a replica.

In the server: `supervisor` keeps a working worker, `dispatch` sends it reviews, and `handle` is one worker.
In the worker: `service` answers the server, and `runner` runs policies. `check` and `admit` use `runner` directly.
Between them: `messages` on a socket, and `progress` in shared memory.
"""
