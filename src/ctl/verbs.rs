//! The verbs, with rabbitmqctl's names and order of arguments.

use std::path::PathBuf;

#[derive(clap::Args, Default)]
pub struct Columns {
    /// Fields of the management API. A dot leads into a nested one
    pub columns: Vec<String>,
}

#[derive(clap::Args)]
pub struct PolicyArgs {
    pub name: String,
    pub pattern: String,
    /// A JSON object, such as '{"max-length":1000}'
    pub definition: String,
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i64,
    #[arg(long, default_value = "all", value_parser = ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"])]
    pub apply_to: String,
}

#[derive(clap::Args, serde::Serialize)]
pub struct RedriveArgs {
    #[serde(skip)]
    pub queue: String,
    /// At most this many
    #[arg(long)]
    count: Option<u64>,
    /// Only those whose latest death had this reason
    #[arg(long, value_parser = ["rejected", "expired", "maxlen", "delivery_limit"])]
    reason: Option<String>,
    /// Only those whose latest death was in this queue
    #[arg(long, value_name = "QUEUE")]
    origin: Option<String>,
    /// Send them all here instead
    #[arg(long, value_name = "QUEUE")]
    destination: Option<String>,
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Show the node, its listeners, its totals and its alarms
    Status,
    /// Succeed if every core answers
    Ping,
    /// Wait until the broker answers, for at most --timeout
    AwaitStartup,
    /// Succeed if no alarm blocks publishers
    CheckAlarms,
    /// Succeed if this node has no alarm
    CheckLocalAlarms,
    /// Succeed if the cluster keeps every majority without this node
    CheckIfNodeIsQuorumCritical,
    #[command(flatten)]
    Cluster(super::cluster::ClusterVerb),

    /// List the queues of a virtual host
    ListQueues(Columns),
    /// List the exchanges of a virtual host
    ListExchanges(Columns),
    /// List the bindings of a virtual host
    ListBindings(Columns),
    /// List the consumers of a virtual host
    ListConsumers(Columns),
    /// List connections
    ListConnections(Columns),
    /// List channels
    ListChannels(Columns),
    /// Remove a queue's ready messages
    PurgeQueue { queue: String },
    /// Show a queue's messages without taking or marking them
    Browse {
        queue: String,
        #[arg(long, default_value_t = 0)]
        offset: u64,
        #[arg(long, default_value_t = 20)]
        count: u64,
        /// Cut each body after this many bytes [default: 80, or nothing with --json]
        #[arg(long, value_name = "BYTES")]
        truncate: Option<u32>,
        #[command(flatten)]
        columns: Columns,
    },
    /// Send dead letters back to the queues that they died in
    Redrive(RedriveArgs),
    /// Delete a queue and its messages
    DeleteQueue {
        queue: String,
        #[arg(long = "if-empty")]
        if_empty: bool,
        #[arg(long = "if-unused")]
        if_unused: bool,
    },
    /// Close the connection of this name
    CloseConnection { connection: String, reason: Option<String> },
    /// Close every connection of a user
    CloseAllUserConnections { name: String, reason: Option<String> },

    /// List shovels and how they are doing. set_parameter makes one
    ShovelStatus(Columns),
    /// Have a shovel connect again now
    RestartShovel { name: String },
    /// Stop and delete a shovel
    DeleteShovel { name: String },

    /// List users
    ListUsers(Columns),
    /// Add a user. Without a password here, it is read from standard input
    AddUser { name: String, new_password: Option<String> },
    /// Delete a user and close their connections
    DeleteUser { name: String },
    /// Change a user's password. Without one here, it is read from standard input
    ChangePassword { name: String, new_password: Option<String> },
    /// Keep a user from logging in by password
    ClearPassword { name: String },
    /// Replace a user's tags
    SetUserTags { name: String, tags: Vec<String> },
    /// List the limits of users
    ListUserLimits(Columns),
    /// Set limits, such as '{"max-connections":10,"max-channels":100}'
    SetUserLimits { name: String, definition: String },
    /// Clear max-connections, max-channels or all
    ClearUserLimits { name: String, limit: Option<String> },

    /// List the permissions in a virtual host
    ListPermissions(Columns),
    /// List a user's permissions
    ListUserPermissions { name: String },
    /// Set a user's three patterns in a virtual host
    SetPermissions { name: String, configure: String, write: String, read: String },
    /// Keep a user out of a virtual host
    ClearPermissions { name: String },
    /// List the topic permissions in a virtual host
    ListTopicPermissions(Columns),
    /// Set the routing keys that a user may write and read on a topic exchange
    SetTopicPermissions { name: String, exchange: String, write: String, read: String },
    /// Clear a user's topic permissions, on one exchange or on all
    ClearTopicPermissions { name: String, exchange: Option<String> },

    /// List virtual hosts
    ListVhosts(Columns),
    /// Add a virtual host, or change what is given of one
    #[command(alias = "update_vhost_metadata")]
    AddVhost {
        name: String,
        #[arg(long)]
        description: Option<String>,
        #[arg(long)]
        tags: Option<String>,
        #[arg(long = "default-queue-type", value_parser = ["classic", "quorum", "stream"])]
        default_queue_type: Option<String>,
    },
    /// Delete a virtual host with everything in it
    DeleteVhost { name: String },
    /// List the limits of a virtual host
    ListVhostLimits(Columns),
    /// Set limits, such as '{"max-connections":100,"max-queues":1000}'
    SetVhostLimits { definition: String },
    /// Clear the limits of a virtual host
    ClearVhostLimits,
    /// Copy a virtual host's publishes and deliveries to amq.rabbitmq.trace
    TraceOn,
    /// Stop that
    TraceOff,

    /// List the policies of a virtual host
    ListPolicies(Columns),
    /// Set a policy
    SetPolicy(PolicyArgs),
    /// Clear a policy
    ClearPolicy { name: String },
    /// List the operator policies of a virtual host
    ListOperatorPolicies(Columns),
    /// Set an operator policy
    SetOperatorPolicy(PolicyArgs),
    /// Clear an operator policy
    ClearOperatorPolicy { name: String },
    /// List the parameters of a virtual host
    ListParameters(Columns),
    /// Set a parameter to a JSON value
    SetParameter { component: String, name: String, value: String },
    /// Clear a parameter
    ClearParameter { component: String, name: String },
    /// List global parameters
    ListGlobalParameters(Columns),
    /// Set a global parameter to a JSON value
    SetGlobalParameter { name: String, value: String },
    /// Clear a global parameter
    ClearGlobalParameter { name: String },
    /// Set the name that the overview and the metrics show
    SetClusterName { name: String },

    /// Write definitions to a file, or to standard output for -
    ExportDefinitions { file: PathBuf },
    /// Import definitions from a file, or from standard input, whole or not at all
    ImportDefinitions {
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Only list what would change, and what has no effect here
        #[arg(long = "dry-run")]
        dry_run: bool,
    },
}
