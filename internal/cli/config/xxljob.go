package config

import (
	"go.yaml.in/yaml/v4"

	"github.com/backstopmq/backstop/internal/settings"
)

// XXLJob holds the settings of the xxl-job executor. An empty field means the default.
type XXLJob struct {
	Admins                          []string
	AppName, Token, Listen, Address string
}

func readXXLJob(block value) *XXLJob {
	x := &XXLJob{AppName: "backstop"}
	var listen value
	hasToken := false
	block.fields(keys{
		"admin":     func(v value) { x.Admins = readAdmins(v) },
		"app_name":  func(v value) { x.AppName = v.string() },
		"token_env": func(v value) { x.Token, hasToken = v.token(), true },
		"listen":    func(v value) { x.Listen, listen = v.listenAddress(), v },
		"address":   func(v value) { x.Address = v.httpURL("http://10.0.0.7:9999") },
	}, "admin")
	if x.Listen != "" && !hasToken && !settings.IsLoopback(x.Listen) {
		listen.errorf("other machines could run jobs through this address; add token_env, or listen on 127.0.0.1")
	}
	return x
}

func readAdmins(v value) []string {
	const example = "http://127.0.0.1:8080/xxl-job-admin"
	if v.node.Kind != yaml.SequenceNode {
		return []string{v.httpURL(example)}
	}
	var admins []string
	for _, item := range v.items(example) {
		admins = append(admins, item.httpURL(example))
	}
	if len(admins) == 0 {
		v.errorf("the list is empty; write a URL such as %s, or remove xxl_job", example)
	}
	return admins
}
