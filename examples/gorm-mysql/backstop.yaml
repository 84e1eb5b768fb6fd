upstreams:
  shop: {url: "http://127.0.0.1:8081"}
topics:
  orders.paid: {upstream: shop, groups: [billing], check_after: 5s}
