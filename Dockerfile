# docker build --target bot -t liger-perf-bot .
# docker build --target runner -t liger-perf-runner .

FROM python:3.11-slim-bookworm AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY backend backend
COPY bot bot
COPY runners runners
COPY workflows workflows
RUN pip wheel --no-deps --wheel-dir /wheel .

# The App: no torch, and not root.
FROM python:3.11-slim-bookworm AS bot
COPY --from=wheel /wheel /wheel
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[bot]" \
    && useradd --create-home --uid 10001 liger-perf \
    && install -d -o liger-perf -m 700 /data
USER 10001
WORKDIR /home/liger-perf
ENV LIGER_PERF_BOT_HOST=0.0.0.0 LIGER_PERF_BOT_DATA_FOLDER=/data
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=10)"]
ENTRYPOINT ["liger-perf-bot"]
CMD ["serve"]

# Runs one stage. torch's wheels bring CUDA's libraries, and `docker run --gpus` brings the driver.
FROM python:3.11-slim-bookworm AS runner
# Triton compiles each kernel's launcher with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir 'torch==2.11.*' 'triton==3.6.*'
COPY --from=wheel /wheel /wheel
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[runner]" \
    && useradd --create-home --uid 10001 liger-perf \
    && install -d -o liger-perf /cache
USER 10001
WORKDIR /home/liger-perf
ENV LIGER_PERF_CACHE=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["liger-perf"]
CMD ["run-job"]
