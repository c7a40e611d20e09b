# Installs the interpreter from the current directory, as root, on top of the base template.

pip install --quiet --no-cache-dir --no-deps --no-compile --only-binary :all: --root-user-action ignore \
	--ignore-installed --requirement requirements.txt
site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp -r torpor_interpreter "$site"
# A third of these libraries is their own tests, which would only slow the next step.
find "$site"/{numpy,pandas,matplotlib,mpl_toolkits,scipy,sklearn,sympy} -type d -name tests -prune -exec rm -r {} +
python3 -m compileall -q -j 0 "$site"
MPLCONFIGDIR=/var/cache/matplotlib python3 -c 'import matplotlib.font_manager'

kernel() {
	local dir=/usr/local/share/jupyter/kernels/torpor-$1
	mkdir -p "$dir"
	jq -n '{language: $name, display_name: $name, argv: (["python3"] + $ARGS.positional + ["-f", "{connection_file}"])}' \
		--arg name "$1" --args -- "${@:2}" >"$dir/kernel.json"
}
kernel python -m ipykernel_launcher --ext=torpor_interpreter.extension --HistoryManager.enabled=False
kernel bash -P -m bash_kernel
kernel javascript -P -m torpor_interpreter.node_kernel
kernel typescript -P -m torpor_interpreter.node_kernel --NodeKernel.typescript=True

# Without CLI_NO_THREAD, a thread of R's cli package ticks for ever, and would keep the sandbox from hibernating.
install -D -m 0644 r-kernel.json /usr/local/share/jupyter/kernels/torpor-r/kernel.json

install -D -m 0755 start.sh /etc/torpor/boot.d/50-code-interpreter
install -D -m 0755 identity.sh /etc/torpor/fork.d/50-code-interpreter
