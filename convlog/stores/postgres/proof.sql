-- name: links
SELECT * FROM convlog.links(:tenant, :after, :limit);

-- name: put_tile
SELECT convlog.put_tile(:tenant, :start, :size, :position, :sealed);

-- name: drop_tiles
SELECT convlog.drop_tiles(:tenant);

-- name: reused_positions
SELECT * FROM convlog.reused_positions(:tenant);

-- name: lost_tenants
SELECT * FROM convlog.lost_tenants();
