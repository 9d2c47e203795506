# Any image with Python 3.11 or later, pip and a shell will do.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
COPY requirements/runtime.txt /source/
RUN python -m venv --without-pip /opt/venv \
 && python -m pip --python /opt/venv install --compile --require-hashes --requirement /source/runtime.txt

# Installed apart from the dependencies, so that a change to the source makes one small new layer.
FROM dependencies AS product
COPY requirements/build.txt /source/
RUN python -m pip --python /opt/venv install --require-hashes --requirement /source/build.txt
COPY pyproject.toml README.md /source/
COPY webhook /source/webhook
RUN python -m pip --python /opt/venv install --compile --no-index --no-deps --no-build-isolation --root /product /source

FROM ${BASE_IMAGE} AS runtime
# The official images ship the standard library without bytecode, and a read-only root could never cache it.
RUN python -m compileall -q "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=dependencies /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1

FROM runtime
COPY --from=product /product/opt/venv /opt/venv
# Numeric, so that kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["identity-webhook"]
CMD ["serve"]
