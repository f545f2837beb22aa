-- PostgreSQL runs this once, on an empty volume. Neither user can open the other's databases.
\getenv temporal_password TEMPORAL_DB_PASSWORD
\getenv outlast_password OUTLAST_DB_PASSWORD

CREATE USER temporal PASSWORD :'temporal_password';
CREATE USER outlast PASSWORD :'outlast_password';

CREATE DATABASE temporal OWNER temporal;
CREATE DATABASE temporal_visibility OWNER temporal;
CREATE DATABASE outlast OWNER outlast;

REVOKE ALL ON DATABASE temporal, temporal_visibility, outlast FROM PUBLIC;
