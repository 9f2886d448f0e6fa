# From the project's root: docker build --file deploy/site.Dockerfile --tag fedpath-site .
# PyTorch's wheels hold the CUDA libraries, so the host needs only a driver and NVIDIA's toolkit.
FROM python:3.12-slim-bookworm

RUN --mount=type=bind,target=/source pip install --no-cache-dir /source \
    && useradd --uid 10001 --home-dir /state --no-create-home fedpath \
    && install --directory --owner fedpath --mode 700 /state

USER 10001
WORKDIR /state
ENV FEDPATH_SITE=/state
ENTRYPOINT ["client"]
CMD ["start"]
