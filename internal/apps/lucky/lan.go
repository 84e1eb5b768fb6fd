package lucky

import (
	"errors"
	"net"
	"regexp"
)

type adapter struct {
	net.Interface
	addrs []net.Addr
}

func adapters() ([]adapter, error) {
	interfaces, err := net.Interfaces()
	all := make([]adapter, len(interfaces))
	for i, ifc := range interfaces {
		addrs, addrErr := ifc.Addrs()
		all[i], err = adapter{ifc, addrs}, errors.Join(err, addrErr)
	}
	return all, err
}

var virtualAdapter = regexp.MustCompile(`^(docker|br-|veth|virbr|vmnet|vboxnet|lxc|lxd|podman|cni)`)

// lanAddresses returns the IPv4 addresses that a phone may be able to reach, private addresses first. It skips
// VPNs and the bridges of containers and virtual machines.
func lanAddresses(all []adapter) []string {
	var private, public []string
	for _, a := range all {
		if a.Flags&net.FlagRunning == 0 || a.Flags&net.FlagPointToPoint != 0 || virtualAdapter.MatchString(a.Name) {
			continue
		}
		for _, addr := range a.addrs {
			switch n, _ := addr.(*net.IPNet); {
			case n == nil || n.IP.To4() == nil || !n.IP.IsGlobalUnicast():
			case n.IP.IsPrivate():
				private = append(private, n.IP.String())
			default:
				public = append(public, n.IP.String())
			}
		}
	}
	return append(private, public...)
}
