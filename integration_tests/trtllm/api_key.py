"""The engine has no API key of its own, so an operator adds one with `--middleware`."""

import os

from fastapi.responses import JSONResponse


async def check(request, call_next):
    if request.headers.get("Authorization") != f"Bearer {os.environ['TEST_API_KEY']}":
        return JSONResponse({}, 401)
    return await call_next(request)
