// Command lab-host runs one operation on a simulated host of a running lab. The
// lab configures it as the program behind each agent's exec driver.
package main

import (
	"fmt"
	"os"

	"github.com/refit-k8s/refit/test/lab/hostcall"
)

const usage = `usage: lab-host ADDRESS OPERATION [NODE]

OPERATION is stage, upgrade-control-plane, upgrade-kubelet, reboot, action or installed-version.
The rest comes from REFIT_NODE, REFIT_VERSION, REFIT_ACTION and REFIT_COMMAND_ID.`

func main() {
	if len(os.Args) < 3 || len(os.Args) > 4 {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	request := hostcall.Request{
		Op:        hostcall.Op(os.Args[2]),
		Node:      os.Getenv("REFIT_NODE"),
		Version:   os.Getenv("REFIT_VERSION"),
		Action:    os.Getenv("REFIT_ACTION"),
		CommandID: os.Getenv("REFIT_COMMAND_ID"),
	}
	if len(os.Args) == 4 {
		request.Node = os.Args[3]
	}
	if err := hostcall.Call(os.Args[1], request, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "lab-host:", err)
		os.Exit(1)
	}
}
