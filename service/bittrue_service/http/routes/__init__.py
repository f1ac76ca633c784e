"""The HTTP routes, a file per group."""

from starlette.requests import Request

from bittrue_service.service import Service


def service_of(request: Request) -> Service:
    service: Service = request.scope["app"].service
    return service
