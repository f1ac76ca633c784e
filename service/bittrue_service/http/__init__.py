"""The HTTP transport. Nothing else imports FastAPI or Starlette."""
