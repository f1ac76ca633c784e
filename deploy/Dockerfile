# Build from the repository's root: docker build -f deploy/Dockerfile -t bittrue .
# The base needs only Python 3.11 or newer with venv. Every dependency comes as a wheel.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY kernels kernels
COPY service service
RUN python3 -m venv /opt/bittrue \
    && /opt/bittrue/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt '.[all]' \
    && /opt/bittrue/bin/pip uninstall --yes pip

FROM ${BASE}
COPY --from=build /opt/bittrue /opt/bittrue
RUN install -d -o 10001 -g 10001 -m 700 /var/cache/bittrue
ENV PATH=/opt/bittrue/bin:$PATH \
    BITTRUE_CACHE_DIR=/var/cache/bittrue \
    BITTRUE_HOST=0.0.0.0 \
    BITTRUE_PORT=8000 \
    HF_HOME=/var/cache/bittrue/huggingface \
    HF_HUB_DISABLE_TELEMETRY=1 \
    OPENBLAS_NUM_THREADS=1 \
    PYTHONDONTWRITEBYTECODE=1
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=120s \
    CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['BITTRUE_PORT']), timeout=2); c.request('GET', '/v2/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["bittrue"]
CMD ["serve"]
