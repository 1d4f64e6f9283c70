# The full image has the compiler that Faust needs on arm64, where it has no Linux wheel.
FROM python:3.14-trixie AS build
RUN python -m venv /opt/fraudline
COPY . /source
RUN /opt/fraudline/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[registry]'

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home fraudline && install -d -o fraudline /data
COPY --from=build /opt/fraudline /opt/fraudline
# Numba would keep its compiled code beside the source, where this user cannot write.
ENV PATH=/opt/fraudline/bin:$PATH \
    NUMBA_CACHE_DIR=/home/fraudline/numba \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
ENTRYPOINT ["fraudline"]
CMD ["serve"]
