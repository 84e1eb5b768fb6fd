package devstack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
)

const clusterSize = 3

// Cluster is three private RabbitMQ nodes that form one broker. A quorum queue that is declared while all nodes
// are up has a member on each node, and keeps working while any two are up.
type Cluster struct {
	// Nodes can each be killed, stopped and started again. If all nodes were down, they wait for each other at
	// startup, so use [Cluster.Start].
	Nodes []*Broker

	mapper *portMapper
}

// StartCluster starts the nodes and returns once all have joined and accept clients. ctx applies only to
// startup. A cluster does not support [Config.Dir].
func StartCluster(ctx context.Context, cfg Config) (*Cluster, error) {
	if cfg.Dir != "" {
		return nil, errors.New("start a RabbitMQ cluster: its data cannot be kept; leave Dir empty")
	}
	mapper, err := startPortMapper(ctx, cfg)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Nodes: make([]*Broker, clusterSize), mapper: mapper}
	if err := c.form(ctx, cfg); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// form starts one node after another. New nodes that start together compete for a lock, and one may wait for minutes.
func (c *Cluster) form(ctx context.Context, cfg Config) (err error) {
	if c.Nodes[0], err = startNode(ctx, cfg, nodeName(0), c.mapper); err != nil {
		return err
	}
	cfg.BrokerConf += "\ncluster_formation.peer_discovery_backend = classic_config\n"
	for i := range c.Nodes {
		cfg.BrokerConf += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i+1, nodeName(i))
	}
	for i := 1; i < len(c.Nodes); i++ {
		if c.Nodes[i], err = startNode(ctx, cfg, nodeName(i), c.mapper); err != nil {
			return err
		}
	}
	// A node that fails to join still starts, as a separate broker.
	if _, err := c.Nodes[0].Ctl(ctx, "await_online_nodes", strconv.Itoa(clusterSize), "--timeout", "30"); err != nil {
		return fmt.Errorf("form a RabbitMQ cluster: %w", err)
	}
	return nil
}

func nodeName(i int) string { return fmt.Sprintf("node%d@localhost", i) }

// URL returns the URLs of all nodes, joined by commas.
func (c *Cluster) URL() string {
	urls := make([]string, len(c.Nodes))
	for i, node := range c.Nodes {
		urls[i] = node.URL()
	}
	return strings.Join(urls, ",")
}

// Leader returns the index in Nodes of a quorum queue's leader, or an error if the queue has no leader. A call
// takes about a second of CPU time.
func (c *Cluster) Leader(ctx context.Context, queue string) (int, error) {
	// The list_queues command would wait for every other queue as well.
	const ask = `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, _1)),
		{Server, _} = amqqueue:get_pid(Q),
		{ok, _, {_, Leader}} = ra:members([{Server, N} || N <- [node() | nodes()]], 10000),
		Leader.`
	for _, asked := range c.Nodes {
		if !asked.Running() {
			continue
		}
		out, err := asked.Ctl(ctx, "eval", ask, queue)
		if err != nil {
			return 0, fmt.Errorf("find the leader of %s: %w", queue, err)
		}
		for i, node := range c.Nodes {
			if strings.Contains(out, node.node) {
				return i, nil
			}
		}
		return 0, fmt.Errorf("find the leader of %s: the answer names no node: %s", queue, out)
	}
	return 0, fmt.Errorf("find the leader of %s: no node is running", queue)
}

// Start starts every node that is down, and returns once all accept clients.
func (c *Cluster) Start(ctx context.Context) error {
	var g errgroup.Group
	for _, node := range c.Nodes {
		g.Go(func() error { return node.Start(ctx) })
	}
	return g.Wait()
}

// Close stops all nodes and removes their data.
func (c *Cluster) Close() error {
	var err error
	for _, node := range c.Nodes {
		if node != nil {
			err = errors.Join(err, node.Close())
		}
	}
	return errors.Join(err, c.mapper.Close())
}

// portMapper is the epmd through which a cluster's nodes find each other. It keeps running when a node stops.
type portMapper struct{ server }

func startPortMapper(ctx context.Context, cfg Config) (*portMapper, error) {
	_, erlangBin, err := locateBroker()
	if err != nil {
		return nil, err
	}
	m := &portMapper{}
	err = m.open(ctx, cfg, kind{
		name:    "epmd",
		ports:   1,
		stop:    syscall.SIGTERM,
		abort:   syscall.SIGKILL,
		prepare: func(context.Context) error { return nil },
		commands: func() ([]*exec.Cmd, error) {
			return []*exec.Cmd{command(filepath.Join(erlangBin, "epmd"), "-address", host, "-port", strconv.Itoa(m.ports[0]))}, nil
		},
		ping: m.ping,
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// ping asks for the registered names. The answer starts with epmd's own port.
func (m *portMapper) ping(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address(m.ports[0]))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, "\x00\x01n"); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, 4))
	return err
}
