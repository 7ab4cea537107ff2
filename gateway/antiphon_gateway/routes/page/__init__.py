"""What the web page calls. These routes grow with it, and are not for other clients."""

from antiphon_gateway.routes.page.call import live
from antiphon_gateway.routes.page.description import model
from antiphon_gateway.routes.page.recordings import transcribe

__all__ = ["live", "model", "transcribe"]
