"""Keeps grpcio's event queue for the life of the process."""


def keep_grpc_running() -> None:
    """Call on the event loop.

    When its last channel or server is freed, grpcio stops reading from its polling thread and then waits
    for that thread, which can deadlock. One reference that is never given back keeps it from trying.
    """
    import grpc

    grpc.aio.init_grpc_aio()
