use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::prelude::*;
use crate::node::NODE_ID;

impl Serve for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const LAYOUT: Field = Struct(&[Fixed(1)]);
    type Reply = DescribeClusterResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        let (host, port) = cx.advertised();
        let broker =
            DescribeClusterBroker::default().with_broker_id(NODE_ID.into()).with_host(host).with_port(port);
        // Unlike in `Metadata`, the id cannot be null here.
        let cluster_id = cx.node.config.tells_cluster_id.then(|| text(cx.node.store.lock().cluster_id()));
        DescribeClusterResponse::default()
            .with_error_code(cx.injected.code())
            .with_cluster_id(cluster_id.unwrap_or_default())
            .with_controller_id(NODE_ID.into())
            .with_brokers(vec![broker])
    }
}
