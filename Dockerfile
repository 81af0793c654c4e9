# Another BASE needs Python 3.11 or later with venv, and libstdc++ for traces over gRPC.
ARG BASE=python:3.15-slim
ARG PREFIX=/opt/reconciler

# Only plain COPY and RUN lines, with every path under PREFIX, so that a test can replay this
# stage without a container engine.
FROM ${BASE} AS build
ARG PREFIX
COPY requirements/build.txt requirements/runtime.txt ${PREFIX}/src/
RUN python -m venv ${PREFIX}/tools
RUN python -m venv --without-pip ${PREFIX}/venv
RUN ${PREFIX}/tools/bin/pip install --no-deps -r ${PREFIX}/src/build.txt
RUN ${PREFIX}/tools/bin/pip --python ${PREFIX}/venv/bin/python install --no-deps --no-compile -r ${PREFIX}/src/runtime.txt
COPY pyproject.toml README.md ${PREFIX}/src/
COPY reconciler ${PREFIX}/src/reconciler
RUN ${PREFIX}/tools/bin/pip wheel --no-deps --no-build-isolation --wheel-dir ${PREFIX}/dist ${PREFIX}/src
RUN ${PREFIX}/tools/bin/pip --python ${PREFIX}/venv/bin/python install --no-deps --no-compile ${PREFIX}/dist/*.whl
RUN ${PREFIX}/tools/bin/pip --python ${PREFIX}/venv/bin/python check
# The root filesystem is read-only, so what is not compiled here is compiled at every start.
# Unchecked hashes stay valid when a builder rewrites file times.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash ${PREFIX}/venv/lib

FROM ${BASE}
ARG PREFIX
# The base image ships its standard library without bytecode.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash -x '/(site-packages|tests?)/' /usr/local/lib/python3.*
COPY --from=build ${PREFIX}/venv ${PREFIX}/venv
ENV PATH=${PREFIX}/venv/bin:${PATH} PYTHONUNBUFFERED=1
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["reconciler"]
CMD ["run"]
