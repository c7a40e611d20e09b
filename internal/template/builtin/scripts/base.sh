# Adds Node, Yarn and the GitHub CLI from conda-forge, since Debian's are too old. They are installed by
# rattler, the conda project's own installer library, which does not stay in the template.
python3 -m pip install --quiet --no-cache-dir --no-compile --target /tmp/rattler 'py-rattler==0.*'
PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=/tmp/rattler python3 - <<'END'
import asyncio
import os

from rattler import VirtualPackage, install, solve


async def main() -> None:
    records = await solve(["conda-forge"], ["nodejs 24.*", "yarn 1.*", "gh"], virtual_packages=VirtualPackage.detect())
    await install(records, "/opt/conda-forge", show_progress=False)
    print(*sorted(f"{record.name.normalized} {record.version}" for record in records), sep=", ", flush=True)


asyncio.run(main())
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
END

find /opt/conda-forge -name '*.a' -delete
rm -rf /opt/conda-forge/share/{doc,man}
for program in node npm npx yarn gh; do
	ln -s "/opt/conda-forge/bin/$program" "/usr/local/bin/$program"
done
mkdir -p /opt/conda-forge/etc
# `npm install -g` and `yarn global add` install for all when root runs them, and need no sudo otherwise.
echo prefix=/usr/local >/opt/conda-forge/etc/npmrc
echo prefix=/home/user/.local >/home/user/.npmrc
echo 'prefix "/home/user/.local"' >/home/user/.yarnrc
chown user: /home/user/.npmrc /home/user/.yarnrc
echo '.include /etc/ssl/torpor-random.cnf' >>/opt/conda-forge/ssl/openssl.cnf
node --version
npm --version
yarn --version
gh --version
