package agent

import (
	"maps"
	"syscall"

	"torpor/internal/guest/wire/agentpb"
)

// startSession starts a command as sshd would: in its user's own shell and home.
func (a *agent) startSession(request *agentpb.StartRequest) (*agentpb.Attachment, error) {
	inHome := *a.settings.Load()
	inHome.workdir = ""
	user, err := readAccounts().choose(request.GetUser(), inHome.user)
	if err != nil {
		return nil, err
	}
	if config := request.GetConfig(); config != nil {
		env := map[string]string{"SHELL": user.loginShell()}
		if config.GetCmd() == usualShell {
			config.Cmd = env["SHELL"]
		}
		maps.Copy(env, config.GetEnvs())
		config.Envs = env
	}
	c, err := a.commands.start(&inHome, request)
	if err != nil {
		return nil, err
	}
	c.log.setOwner(request.GetReaderId())
	a.tethers.add(c.id, c.ended, c.endSession)
	attachment := c.attachment(0)
	attachment.Session = true
	return attachment, nil
}

// endSession lets a session's command run on with no client. If the client left, rather than lost its
// server, the command is treated as sshd would: a terminal is hung up, and pipes are closed.
func (c *command) endSession(clientLeft bool) {
	c.log.dropOwner()
	if !c.terminal {
		_ = c.input.Close()
	}
	if !clientLeft {
		return
	}
	if c.terminal && !c.over.Load() {
		_ = syscall.Kill(c.pid, syscall.SIGHUP) // it may have just exited
	}
	c.closeOwnEnds()
}
