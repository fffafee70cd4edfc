// Rdmalinks lists the RDMA devices as Kubernetes' device plugins find them.
package main

import (
	"fmt"
	"log"

	"github.com/vishvananda/netlink"
)

func main() {
	links, err := netlink.RdmaLinkList()
	if err != nil {
		log.Fatal(err)
	}
	for _, l := range links {
		byName, err := netlink.RdmaLinkByName(l.Attrs.Name)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(byName.Attrs.Name, "guid", byName.Attrs.NodeGuid)
	}
	mode, err := netlink.RdmaSystemGetNetnsMode()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("netns", mode)
}
