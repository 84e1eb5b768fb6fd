package testproc

import (
	"fmt"
	"os"
	"strings"
)

// PeakMemoryMB returns the highest resident memory that a running process has had. It fails if the process has ended.
func PeakMemoryMB(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, peak, running := strings.Cut(string(status), "VmHWM:")
	if !running {
		return 0, fmt.Errorf("process %d has ended", pid)
	}
	var kiB float64
	_, err = fmt.Sscan(peak, &kiB)
	return kiB * 1024 / 1e6, err
}
