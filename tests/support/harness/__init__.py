"""Servers, browsers and emulators to run tests in."""
