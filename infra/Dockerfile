# From the repository's root:  docker build -f infra/Dockerfile -t oneshot-dist:0.1.0 .
# PyTorch's wheels bring CUDA, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim

# Triton and torch.compile need a compiler; KubeRay's probes use wget; Ray's launcher uses ssh and rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 oneshot

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY oneshot_dist oneshot_dist
# boto3 is only for Ray's autoscaler on AWS. pip picks the release that fits the botocore of s3fs.
RUN pip install --no-cache-dir --constraint constraints.txt . boto3 && rm -r oneshot_dist build
COPY jobs jobs

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/oneshot
CMD ["oneshot", "--help"]
