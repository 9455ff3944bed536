# docker build -t bidscore .                  CPU
# docker build -t bidscore-gpu --target gpu . CUDA
# Neither image holds torch or a model: mount a store at /models.

# This stage has a C compiler, for the compiled scorer.
FROM python:3.11-bookworm AS build
WORKDIR /source
COPY pyproject.toml setup.py README.md LICENSE ./
COPY app app
COPY training training
RUN python -m venv /opt/bidscore && /opt/bidscore/bin/pip install --no-cache-dir . \
    && /opt/bidscore/bin/python -c "import bidscore.scoring.compiled._scorer"

FROM build AS build-gpu
# The extras bring the CUDA and cuDNN libraries that this build of ONNX Runtime needs.
RUN /opt/bidscore/bin/pip uninstall -y onnxruntime \
    && /opt/bidscore/bin/pip install --no-cache-dir 'onnxruntime-gpu[cuda,cudnn]'

FROM python:3.11-slim-bookworm AS runtime
ENV PATH=/opt/bidscore/bin:$PATH BIDSCORE_HOST=0.0.0.0 BIDSCORE_ARTIFACTS=/models
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["bidscore"]
CMD ["serve"]

FROM runtime AS gpu
COPY --from=build-gpu /opt/bidscore /opt/bidscore
ENV BIDSCORE_PROVIDER=cuda NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=build /opt/bidscore /opt/bidscore
