# From the project's root:
#   docker build --file deploy/coordinator.Dockerfile --tag fedpath-coordinator .
FROM python:3.12-slim-bookworm

# For `server backup`. Bookworm's client is version 15, and so is the database in compose.yaml.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm --recursive /var/lib/apt/lists/*
RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source[server,postgres]" \
    && useradd --uid 10001 --create-home fedpath \
    && install --directory --owner fedpath --mode 700 /hub

USER 10001
WORKDIR /hub
ENV FEDPATH_HUB=/hub
EXPOSE 8443
ENTRYPOINT ["server"]
CMD ["start"]
