FROM e2bdev/base
WORKDIR /app
RUN git init -q && git config user.name Example && git config user.email example@example.com \
    && echo 'keep this' > notes.txt && git add . && git commit -qm 'Add notes' \
    && git rm -q notes.txt && git commit -qm 'Tidy up'
