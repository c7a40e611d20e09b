package sandbox

// What every guest sees. Memory images hold these values, so they are part of the stored format.
const (
	GuestAddress   = "100.127.255.2"
	GatewayAddress = "100.127.255.1" // the default route, the resolver, and the source of the server's connections
	GuestPrefixLen = 30
	GuestHostname  = "sandbox"

	AgentPort       = 49983
	InterpreterPort = 49999

	AgentDir   = "/.torpor"
	AgentPath  = AgentDir + "/torpor-guest"
	ScratchDir = "/scratch"
	VolumesDir = "/volumes" // holds one folder for each Mount, named by its VolumeID
)
