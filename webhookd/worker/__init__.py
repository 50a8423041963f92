"""Running users' Python in a process of its own, so that no policy can stop a replica.

In the server: `workers` is the way in, `supervisor` replaces broken workers, and `dispatch` sends them reviews.
In the worker: `service` answers the server, and `runner` runs policies. `check` and `admit` use `runner` directly.
Between them: `messages` on a socket, and `progress` in shared memory.
"""
