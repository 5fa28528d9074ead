# The registry and the store commands, without torch. Build it from the repository's root.
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/zpdrl && /opt/zpdrl/bin/pip install --constraint /source/constraints.txt /source

FROM python:3.12-slim
RUN useradd --uid 10001 --home-dir /tmp --no-create-home zpdrl
COPY --from=build /opt/zpdrl /opt/zpdrl
ENV PATH=/opt/zpdrl/bin:$PATH
USER 10001
WORKDIR /tmp
ENTRYPOINT ["zpdrl"]
