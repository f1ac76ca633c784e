"""The web page: static files, which hold no data and so need no key."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parents[2] / "web"
# Not from `mimetypes`, which follows the machine's settings. Browsers refuse a mistyped module.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Asking each time keeps a browser from mixing the modules of two releases.
    "Cache-Control": "no-cache",
}


class _File:
    def __init__(self, path: Path, media_type: str) -> None:
        self._content, self._media_type = path.read_bytes(), media_type
        # From the content, so that all replicas agree.
        self._tag = f'"{hashlib.sha256(self._content).hexdigest()[:32]}"'

    def reply_to(self, request: Request) -> Response:
        headers = {**_HEADERS, "ETag": self._tag}
        if self._tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(self._content, headers=headers, media_type=self._media_type)


_FILES = {"/": _File(_FOLDER / "index.html", "text/html")} | {
    f"/web/{path.relative_to(_FOLDER).as_posix()}": _File(path, _MEDIA_TYPES[path.suffix])
    for path in _FOLDER.rglob("[!.]*")
    if path.suffix in _MEDIA_TYPES
}
PAGE_PATHS = frozenset(_FILES)


@router.get("/")
@router.get("/web/{file:path}")
async def page(request: Request) -> Response:
    if request.scope["path"] not in _FILES:
        raise HTTPException(404)
    return _FILES[request.scope["path"]].reply_to(request)
