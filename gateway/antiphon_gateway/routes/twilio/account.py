"""What takes the Twilio account's auth token: checking a signature, and transferring a call."""

import base64
import hmac
import itertools
import re
from xml.sax.saxutils import escape

import aiohttp
from aiohttp import web

from antiphon import Error, InvalidInput
from antiphon_gateway.errors import Forbidden
from antiphon_gateway.settings import GatewaySettings

_TIMEOUT = aiohttp.ClientTimeout(total=10)  # seconds


def check_signature(request: web.Request, auth_token: str) -> None:
    """Twilio signs the stream's URL. A proxy hides how that was written, so each way is tried."""
    offered = request.headers.get("X-Twilio-Signature", "").encode(errors="replace")
    host = request.host.removesuffix(":443")
    path, mark, query = request.raw_path.partition("?")
    spellings = [("wss", "https", "ws", "http"), ("", ":443"), ("", "/")]
    for scheme, port, slash in itertools.product(*spellings):
        url = f"{scheme}://{host}{port}{path}{slash}{mark}{query}".encode(errors="replace")
        signature = base64.b64encode(hmac.digest(auth_token.encode(), url, "sha1"))
        if hmac.compare_digest(offered, signature):
            return
    raise Forbidden("Twilio's signature is missing or wrong")


async def redirect_call(settings: GatewaySettings, account: str, call: str, number: str) -> None:
    """Gives a live call new instructions, which dial a number or a SIP address."""
    if not settings.twilio_auth_token:
        raise InvalidInput("to transfer a call, the gateway needs --twilio-auth-token")
    if not re.fullmatch(r"\w{1,64} \w{1,64}", f"{account} {call}", re.ASCII):
        raise InvalidInput("to transfer a call, `start` must have an accountSid and a callSid")
    target = f"<Sip>{escape(number)}</Sip>" if number.startswith("sip:") else escape(number)
    url = f"{settings.twilio_api.rstrip('/')}/2010-04-01/Accounts/{account}/Calls/{call}.json"
    credentials = base64.b64encode(f"{account}:{settings.twilio_auth_token}".encode()).decode()
    try:
        async with aiohttp.request(
            "POST",
            url,
            data={"Twiml": f"<Response><Dial>{target}</Dial></Response>"},
            headers={"Authorization": f"Basic {credentials}"},
            timeout=_TIMEOUT,
            allow_redirects=False,
        ) as response:
            if response.status >= 300:
                raise Error(f"Twilio refused the transfer, with status {response.status}")
    except (aiohttp.ClientError, TimeoutError) as failure:
        raise Error(f"Twilio could not be asked to transfer ({type(failure).__name__})") from None
