FROM python:3.13-slim
RUN pip install --no-cache-dir pg8000
COPY server.py /
CMD ["python3", "/server.py"]
