from support.harness.guard_pages import guard_pages

__all__ = ["guard_pages"]
