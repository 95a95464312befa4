// The parts of the management API's answers that the console reads.

type Child = Node | string | number | false | null | undefined | Child[];
type Table = Record<string, unknown>;
type Rates = Partial<Record<`${string}_details`, { rate: number }>>;
type Query = Record<string, string | number | boolean | undefined>;

interface Paged<T> {
  items: T[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
}

interface Backlog {
  messages: number;
  messages_ready: number;
  messages_unacknowledged: number;
  messages_scheduled: number;
}

interface Overview {
  cluster_name: string;
  product_version: string;
  exchange_types: { name: string }[];
  queue_totals: Backlog;
  message_stats: Rates;
  object_totals: Record<"connections" | "channels" | "exchanges" | "queues" | "consumers", number>;
}

interface BrokerNode {
  name: string;
  running: boolean;
  uptime: number;
  mem_used: number;
  mem_limit: number;
  mem_alarm: boolean;
  disk_free: number;
  disk_free_limit: number;
  disk_free_alarm: boolean;
  fd_used: number;
  fd_total: number;
  cores?: { core: number; load: number; queues: number; connections: number }[];
  /** How many observations were at most 1, 2, 4, ... */
  histograms?: Record<"confirm_us" | "sync_us" | "queued_ms", number[]>;
}

interface Resource {
  name: string;
  vhost: string;
  type: string;
  durable: boolean;
  auto_delete: boolean;
  arguments: Table;
  policy?: string;
  operator_policy?: string;
}

interface Queue extends Resource, Backlog {
  exclusive: boolean;
  state: "running" | "down";
  node: string | null;
  core: number | null;
  consumers: number;
  consumer_details: Consumer[];
  effective_policy_definition: Table;
  oldest_message_age_ms: number | null;
  message_stats?: Rates;
  leader?: string;
  members?: string[];
  online?: string[];
  replica_lag?: Record<string, number>;
}

interface Exchange extends Resource {
  internal: boolean;
}

interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

interface Message {
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  message_count: number;
  properties: { headers?: Table } & Table;
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
  state: "ready" | "unacked" | "scheduled";
  age_ms: number;
  due_at?: string;
}

interface Consumer {
  consumer_tag: string;
  queue: { name: string; vhost: string };
  channel_details: { name: string; user: string };
  ack_required: boolean;
  exclusive: boolean;
  prefetch_count: number;
  active: boolean;
}

interface Connection extends Rates {
  name: string;
  user_provided_name?: string;
  user: string;
  vhost: string;
  node: string;
  state: string;
  channels: number;
  connected_at: number;
  timeout: number;
  auth_mechanism: string;
  ssl_protocol: string | null;
  client_properties: Table;
}

interface Channel {
  name: string;
  user: string;
  vhost: string;
  connection_details: { name: string };
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  consumer_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  message_stats: Rates;
  consumer_details: Consumer[];
}

interface User {
  name: string;
  tags: string[];
  password_hash: string;
  hashing_algorithm: string;
  limits: Table;
}

interface Vhost extends Backlog {
  name: string;
  description: string;
  default_queue_type: string;
}

interface Permission {
  user: string;
  vhost: string;
  /** Only a topic permission has this, and only the other kind has `configure`. */
  exchange?: string;
  configure?: string;
  write: string;
  read: string;
}

interface Policy {
  name: string;
  vhost: string;
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
}

interface Shovel extends Partial<Record<`${"src" | "dest"}_${"uri" | "queue" | "exchange" | "exchange_key"}`, string>> {
  name: string;
  vhost: string;
  state: string;
  reason?: string;
  blocked_status: string;
  forwarded: number;
  remaining: number | "unlimited";
}
