"""Answers a Prometheus scraper on `/metrics`, where the engine gives everyone else its JSON."""

from __future__ import annotations

import os
from typing import Any

from samplers_trtllm.worker import METRICS_VARIABLE


def install(app: Any) -> None:
    """Add the page behind the application's own middleware."""
    from prometheus_client import REGISTRY, CollectorRegistry, make_asgi_app, multiprocess

    registry = REGISTRY
    if os.environ.get(METRICS_VARIABLE):
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    page, engine = make_asgi_app(registry), app.router.middleware_stack

    async def choose(scope: dict[str, Any], receive: Any, send: Any) -> None:
        await (page if _is_scrape(scope) else engine)(scope, receive, send)

    app.router.middleware_stack = choose


def _is_scrape(scope: dict[str, Any]) -> bool:
    path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
    if (scope.get("method"), path) != ("GET", "/metrics"):
        return False
    accepted = b",".join(value for name, value in scope["headers"] if name == b"accept")
    takes_text = b"text/plain" in accepted or b"openmetrics" in accepted
    return takes_text and b"application/json" not in accepted
