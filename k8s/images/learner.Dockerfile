# The learner, for a GPU or a CPU. Build it from the repository's root.
# PyTorch's Linux wheels bring the CUDA libraries, and the node brings the driver.
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/zpdrl && /opt/zpdrl/bin/pip install --constraint /source/constraints.txt '/source[learner,minatar,box2d]'
RUN /opt/zpdrl/bin/python -c 'import torch; assert torch.version.cuda, "pip chose a build of torch without CUDA"'

FROM python:3.12-slim
RUN useradd --uid 10001 --home-dir /tmp --no-create-home zpdrl
COPY --from=build /opt/zpdrl /opt/zpdrl
# Some clusters mount the driver under /usr/local/nvidia.
ENV PATH=/opt/zpdrl/bin:$PATH LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /tmp
ENTRYPOINT ["zpdrl"]
