import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn

from pdml.server.app import make_app
from pdml.server.service import Service


@pytest.fixture
def serve():
    """Starts a real server for a gallery, and gives its address."""

    def serve(folder, token=None):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        config = uvicorn.Config(make_app(Service(folder, "cpu"), token), log_config=None)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield serve
