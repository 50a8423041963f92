ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/webhookd
# pip compiles bytecode as it installs. A read-only root never caches it, and without it a start takes 3 s longer.
COPY requirements.txt /src/
RUN /opt/webhookd/bin/pip install -r /src/requirements.txt
COPY pyproject.toml README.md LICENSE /src/
COPY webhookd /src/webhookd
RUN /opt/webhookd/bin/pip install --no-deps /src

FROM ${BASE_IMAGE}
# The official Python images ship the standard library without bytecode.
RUN python -m compileall -q -x '/(test|lib2to3|site-packages)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# Owned by the user, so that an image built on this one can `pip install` without becoming root.
COPY --from=build --chown=65532:65532 /opt/webhookd /opt/webhookd
ENV PATH=/opt/webhookd/bin:$PATH PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 WEBHOOKD_OPTIONAL_SOURCE=/policies
USER 65532:65532
EXPOSE 9443 8080
ENTRYPOINT ["webhookd"]
CMD ["serve"]
