ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/webhookd
COPY requirements.txt /src/
RUN /opt/webhookd/bin/pip install --no-compile -r /src/requirements.txt
# `true` adds the sigstore package, for verify-images with `keyless`.
ARG KEYLESS=false
COPY requirements-keyless.txt /src/
RUN if [ "$KEYLESS" = true ]; then /opt/webhookd/bin/pip install --no-compile -r /src/requirements-keyless.txt; fi
# `true` adds OpenTelemetry's SDK and exporters.
ARG TRACING=false
COPY requirements-tracing.txt /src/
RUN if [ "$TRACING" = true ]; then /opt/webhookd/bin/pip install --no-compile -r /src/requirements-tracing.txt; fi
COPY pyproject.toml README.md LICENSE /src/
COPY webhookd /src/webhookd
# A read-only root never caches bytecode, and without it a start takes 2 s and 45 MiB more. It must not depend
# on file times, which image layers round.
RUN /opt/webhookd/bin/pip install --no-compile --no-deps /src \
 && python -m compileall -q -f -j0 --invalidation-mode unchecked-hash /opt/webhookd/lib

FROM ${BASE_IMAGE}
# The official Python images ship the standard library without bytecode.
RUN python -m compileall -q -f -j0 --invalidation-mode unchecked-hash -x '/(test|lib2to3|site-packages)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# Owned by the user, so that an image built on this one can `pip install` without becoming root.
COPY --from=build --chown=65532:65532 /opt/webhookd /opt/webhookd
ENV PATH=/opt/webhookd/bin:$PATH PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 WEBHOOKD_OPTIONAL_SOURCE=/policies
USER 65532:65532
EXPOSE 9443 8080
ENTRYPOINT ["webhookd"]
CMD ["serve"]
