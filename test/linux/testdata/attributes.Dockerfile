FROM slim
COPY files.py /opt/
RUN cp /bin/cat /reader && setcap cap_dac_read_search=ep /reader
RUN umask 077 && echo secret >/secret && echo shared >/shared
RUN cd /opt && python3 -c 'import os, files; os.setxattr("/shared", files.ACCESS, files.acl(0o600, 4, mask=4))'
