# The server, for Hugging Face Inference Endpoints or any other host of containers. See docs/deploying.md.
FROM python:3.12-slim

# Triton builds its launchers with a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY requirements.txt ./
RUN pip install --no-cache-dir -r requirements.txt
COPY app.py ./
COPY assets assets
COPY playground playground

# Inference Endpoints puts the model that was chosen for it in /repository.
ENV PLAYGROUND_MODEL=/repository
ENV PLAYGROUND_HOST=0.0.0.0
EXPOSE 7860
CMD ["python", "app.py"]
